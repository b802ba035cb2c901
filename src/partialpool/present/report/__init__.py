"""What the report says and draws, as plain numbers and words. `present/page.py` makes the page."""
