"""The layers that Keras and Deeplearning4j have in common, built from catalogue ops.

A reader gives each layer of its file to a converter as a `Layer`. The converter reads the layer's
configuration, takes its weights in the file's order, and calls the functions of this package, which
take Variables and know no file format.
"""
