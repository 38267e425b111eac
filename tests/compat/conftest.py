import sys

# Each of these files has syntax that an earlier Python cannot read.
collect_ignore = [f"test_since_3{minor}.py" for minor in range(12, 16) if sys.version_info < (3, minor)]
