/** What the kernel and the extension say to each other. The other half is devwidget/ui/lab.py. */

export const TARGET = 'devwidget';
export const VERSION = 1;

/** A line of the notebook. `cell` is an execution count. */
export interface Place {
  frozen_by?: { cell: number; line: number } | null;
  cell_id?: string | null;
}

export interface Framework extends Place {
  state: 'absent' | 'unloaded' | 'imported' | 'frozen' | 'failed';
  devices?: string[];
  source?: string;
  note?: string;
}

export interface Status {
  device: string | null;
  worker_pid: number | null;
  frozen: boolean;
  frameworks: Record<string, Framework>;
  pending: Record<string, string | null>;
  kernel: string | null;
  memory_policy: string | null;
  bridging: boolean;
}

export interface Device {
  spec: string;
  name: string;
  memory_free: number | null;
  usable: boolean;
  reason: string | null;
}

export interface Notice extends Place {
  id: number;
  title: string;
  setting: string;
  message: string;
  advice: string;
}

export interface Memory {
  used: number;
  total: number;
  of: string;
}

export interface State {
  status: Status;
  spec: string | null;
  devices: Device[];
  kernels: string[];
  memory: Memory | null;
  switching: { spec: string; step: string } | null;
  queued: string | null;
  error: string | null;
  summary: string | null;
  notices: Notice[];
}

export type Action =
  | { action: 'switch'; spec: string }
  | { action: 'apply' | 'restart' | 'refresh' }
  | { action: 'dismiss'; id: number | null };

/** The spec that brings the notebook back to the host kernel. */
export const OFF = 'off';
