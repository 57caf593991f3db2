"""Running compiled programs: blocks, devices, hosts, the cache and the one host loop."""
