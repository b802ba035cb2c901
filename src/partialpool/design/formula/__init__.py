"""Formulas: from text to terms, and from terms to design columns. Nothing here runs user code."""
