"""Reading recorded episodes from DataFrames, CSV and Parquet files, and Minari datasets."""
