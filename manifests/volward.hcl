# Defaults for every volume in this folder and below. These two are also the built-in ones.
volward {
  recreate  = "safe"   # an edit that cannot be made in place copies the disk
  on_remove = "retain" # a volume outlives its file
}
