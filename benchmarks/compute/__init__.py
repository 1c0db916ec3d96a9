"""Does it spend compute well?"""
