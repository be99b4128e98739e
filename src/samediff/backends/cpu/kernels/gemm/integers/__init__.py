"""Products of uint8 and int8, with exact int32 sums."""
