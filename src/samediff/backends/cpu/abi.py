"""The calling convention.

Each run has a frame of 64-bit words at the start of its arena: the header below, and then every
address and size that the program uses. A step is `void step(ptr frame, ptr arguments)`, where
`arguments` lists the frame entries that it takes. It may share its work out as
`void task(ptr frame, ptr arguments, i64 number, i64 count)`.
"""

# Zero while all is well. A kernel that fails sets it to 1 + the number of its check.
FAILURE = 0
FAILED_VALUE = 1
POOL = 2
# How many threads may share a step's work.
THREADS = 3
# The run's own frame, since a nest makes others. The words after this are used only in that one.
OUTERMOST = 4
# What gives the GIL back to the caller, and when it last looked for signals.
THREAD_STATE, LAST_LOOK = 5, 6
HEADER_WORDS = 7

# The failure of a run in which a signal handler has raised.
INTERRUPTED = -1

STEP_PARAMETERS = "ptr %frame, ptr %arguments"
TASK_PARAMETERS = "ptr %frame, ptr %arguments, i64 %number, i64 %count"
PARALLEL_FOR = "samediff_parallel_for"
