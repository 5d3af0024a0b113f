"""DJI DroneID, as OcuSync 2 sends it: an OFDM burst that holds one turbo-coded block, and in that a frame.

The format is not published. It was worked out by RUB-SysSec/DroneSecurity and proto17/dji_droneid, and the facts used
here were checked on a real capture of a Mavic Air 2, unless a comment says otherwise.
"""
