"""Register volumes within a run, runs to the anatomy, and the template to the subject."""
