"""One router for each subject. They only translate: the work is in the apps below."""
