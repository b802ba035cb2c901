"""Files and data frames in, arrays out; and result tables back to frames and files."""
