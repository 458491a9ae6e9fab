"""Jobs, schedules, folders of files, clean-up, backups and exports, on real processes."""
