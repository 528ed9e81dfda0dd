"""The DICOM receiver: listed senders store files, which then go to intake."""
