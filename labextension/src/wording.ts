import { Link } from './kernel/link';
import { Memory, OFF } from './kernel/protocol';

export const NO_DEVICE = 'No device';

export function size(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

export function memoryInUse({ used, total, of }: Memory): string {
  return `${size(used)} of ${size(total)} ${of}`;
}

/** What is under way, if anything is. */
export function activity({ state, queued, loading }: Link): string | null {
  if (state?.switching) {
    const { spec, step } = state.switching;
    const moving =
      spec === 'restart' || spec === 'apply' ? 'Restarting' : `Switching to ${destination(spec)}`;
    return `${moving}: ${step}…`;
  }
  return queued ? `Queued: ${destination(queued)}` : loading ? 'Loading devwidget…' : null;
}

function destination(spec: string): string {
  return spec === OFF ? 'the host kernel' : spec;
}
