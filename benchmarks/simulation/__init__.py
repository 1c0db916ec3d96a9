"""Does it solve simulation problems?"""
