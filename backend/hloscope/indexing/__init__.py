"""Symbolic index arithmetic: which element of an operand does each element come from?"""
