"""From a graph to the gather and the tape that make its batches."""
