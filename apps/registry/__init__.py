"""The life of every kind of model: trained by a run, validated, signed for a scope, doubted, retired."""
