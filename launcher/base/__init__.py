"""What every part of the launcher uses: errors, the reporter and files on this machine."""
