EXTRA_DIST += contrib/private-cluster
