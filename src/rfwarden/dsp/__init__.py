"""Signal processing, without I/O.

`detector` finds `bursts` by CFAR, with the steps in `detect`. `features` turns each into a model's inputs. `levels`
checks the receiver's gain and noise floor, `interference` finds and whitens a site's steady interferers, and `buffer`
holds a stream's latest samples.
"""
