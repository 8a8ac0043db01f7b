"""The terminal table, the page and the exports."""
