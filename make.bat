@rem `make demo` and `make test` for Windows, which has no make.
@where /q py && (set launcher=py) || (set launcher=python)
@%launcher% "%~dp0scripts\make.py" %*
