"""The `.fb` files of ND4J's SameDiff, in Java: FlatBuffers whose root table is a FlatGraph.

Error messages call ND4J "upstream".
"""
