"""The platforms' side of a group: overhearing, reading back, consent and membership."""
