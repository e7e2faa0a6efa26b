name: Bug
description: A crash, a wrong result, or an error that does not explain itself
labels: [bug]
body:
  - type: textarea
    id: problem
    attributes:
      label: What happened, and what did you expect?
      description: Include the whole error. For a vulnerability, read SECURITY.md instead.
    validations:
      required: true
  - type: textarea
    id: program
    attributes:
      label: A program or command that shows it
      render: python
  - type: textarea
    id: doctor
    attributes:
      label: The output of `pyverbs doctor`
      description: Run it on each host, as the user and in the container that your program has.
      render: text
    validations:
      required: true
  - type: textarea
    id: host
    attributes:
      label: The output of `pyverbs devices; uname -rm; python -VV`
      render: text
  - type: dropdown
    id: software-device
    attributes:
      label: Does it also happen with `PYVERBS_BACKEND=shm`?
      options: [Not tried, "Yes", "No"]
