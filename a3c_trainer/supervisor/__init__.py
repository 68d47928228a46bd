"""Starting, watching and ending the processes of a run. Nothing here knows of learning."""
