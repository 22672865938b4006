AllCops:
  NewCops: disable
  SuggestExtensions: false
  TargetRubyVersion: 3.1
