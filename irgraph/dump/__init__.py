"""Looking at the IR: pass by pass, in part, and in other formats than text."""
