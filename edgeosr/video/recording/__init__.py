"""Video files that are playable at every moment of their recording.

OpenCV's writer buffers 256 kB, writes the index only on release, and passes no options to FFmpeg's
muxers. So OpenCV encodes short segments, and the muxers in this package append them to the file.

No library does the muxing: PyAV's wheels bundle GPL encoders, and its latest release needs
Python 3.11, while the device runtime supports 3.10.
"""
