# frozen_string_literal: true

require_relative '../../../../examples/ruby/lock'

WORDS = {
  Locks::BusyError => 'busy', Locks::NoQuorumError => 'noquorum', Locks::LostError => 'lost'
}.freeze
locks = Locks.new(ENV.fetch('REDLOCK_URL'))
lease = started = nil
$stdout.sync = true

$stdin.each_line(chomp: true) do |line|
  verb, *args = line.split("\t")
  acquire = -> { locks.acquire(args[0], args[1].to_i, wait_ms: args[2].to_i) }
  case verb
  when 'acquire' then lease = acquire.call
  when 'start' then started = Thread.new { acquire.call }
  when 'join' then lease = started.value
  when 'extend' then lease.renew(args[0].to_i)
  when 'release' then lease.release
  end
  answer = { 'start' => 'started', 'release' => 'released' }[verb]
  puts answer || "held #{lease.token} #{lease.fence} #{lease.remaining_ms}"
rescue StandardError => e
  puts WORDS.fetch(e.class, "error #{e.message.lines.first}")
end
