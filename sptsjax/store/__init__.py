"""Results on disk: their schema, the folder that holds them, and exports."""
