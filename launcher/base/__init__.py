"""What every part of the launcher uses: errors, messages and files on this machine."""
