"""Recording feeds for ever, as `framewell record` does. The modules in this package are internal.

`supervisor` gives each of the `feeds` a process. There a `recorder` runs one live ingest after another.
Their segments wait in a `spool`, and go to the `flows` of the label, on which the recorder has a `claim`.
"""
