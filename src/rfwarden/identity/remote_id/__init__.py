"""Remote ID (ASTM F3411) from IQ.

    box -> resampling -> preamble search -> header -> whole frame -> CRC -> messages -> identity

- `frames`: the messages, and the Bluetooth and Wi-Fi frames that carry them
- `bluetooth`: the receiver for LE 1M and LE Coded; `wifi`: the one for `dsss` at 1 Mb/s and `ofdm` at 6 Mb/s
- `baseband`: resampling and filter banks; `coding`: bits, shift registers and the Viterbi decoder

The bytes of other traffic exist only inside a call of a receiver.
"""
