"""Does it find better settings on real tasks?"""
