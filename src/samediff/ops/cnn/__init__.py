"""Ops that slide a window over images, or move blocks of them.

Args:
    x: A batch of inputs, laid out as `data_format` says.
    kernel_size: The size of a window: one integer, or one for each spatial axis.
    stride: The step between windows: one integer, or one for each spatial axis.
    padding: "valid" adds none. "same" adds enough for ceil(size / stride) outputs, with an odd
        element at the end, or at the start for "same_lower". "causal" pads only the start, so that
        no output sees a later input. It may also be one amount, or for each spatial axis an amount
        or a pair (before, after).
    dilation: The step between a window's elements: one integer, or one for each spatial axis.
    data_format: The order of the axes: channels first ("NCW", "NCHW" or "NCDHW", by rank) or last
        ("NWC", "NHWC" or "NDHWC").
"""
