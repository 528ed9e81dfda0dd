"""Watched folders, uploads, the DICOM receiver and the nightly run."""
