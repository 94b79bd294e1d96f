"""All that knows Dask. Nothing here runs, and Dask isn't imported, unless a design is given a client."""
