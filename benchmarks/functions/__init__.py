"""Does it solve test functions?"""
