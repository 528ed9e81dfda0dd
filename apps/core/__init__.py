"""What every page shares: access rules, lists, forms, charts and PDFs. It has no tables."""
