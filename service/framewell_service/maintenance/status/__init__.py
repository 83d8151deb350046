"""The state of the whole store, from running totals and from the records that other jobs keep."""
