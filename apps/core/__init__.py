"""What every page shares: access rules, lists, forms, typed records, charts and PDFs."""
