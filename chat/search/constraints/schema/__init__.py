"""JSON that fits a schema.

`reading` checks the schema, and `loosening` makes a grammar of as much as llguidance can hold. The
whole schema then follows each beam: `validation` judges its finished values, and `prefixes` those
that are still open.
"""
