"""Reading what a model wrote, in whichever form its family marks thoughts and tool calls.

None of this needs transformers, since servers, functions and environments meet the same text.
"""
