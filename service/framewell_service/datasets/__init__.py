"""The frame index that the Python SDK's data sets read. `framewell.media.index_format` has its format."""
