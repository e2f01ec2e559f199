"""`--quantize`: converts a checkpoint's floats once, and keeps the result on disk."""
