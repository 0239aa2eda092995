# One process gets all the files: a fix can span several, and the tool has its own workers.
- id: autodiff-fix-check
  name: autodiff-fix (check)
  description: Report misuse of autodiff in TensorFlow and PyTorch code
  entry: autodiff-fix
  language: python
  types_or: [python, jupyter]
  require_serial: true

- id: autodiff-fix
  name: autodiff-fix
  description: Repair misuse of autodiff in TensorFlow and PyTorch code, where the fix is safe
  entry: autodiff-fix --write
  language: python
  types_or: [python, jupyter]
  require_serial: true
