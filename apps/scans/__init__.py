"""Water-tank scans and their deconvolution."""
