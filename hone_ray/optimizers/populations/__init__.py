"""The methods that run as shards: the genetic optimizer and parallel tempering."""
