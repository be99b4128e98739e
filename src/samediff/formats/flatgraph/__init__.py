"""SameDiff's `.fb` files, whose root is a FlatGraph."""
