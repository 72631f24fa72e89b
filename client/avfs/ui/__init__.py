"""`avfs ui`: a local page over the SDK. No name in this package is public."""
