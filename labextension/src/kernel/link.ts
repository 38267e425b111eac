import { ISessionContext } from '@jupyterlab/apputils';
import { Kernel, KernelMessage } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

import { Connection } from './connection';
import { Action, State, TARGET } from './protocol';

const LOAD_TIME_MS = 1000;
const KNOCK_MS = 500;

/** Follows a notebook from kernel to kernel, and holds what its devwidget last said. */
export class Link {
  readonly changed = new Signal<this, void>(this);
  kernelKind: 'none' | 'python' | 'other' = 'none';
  /** Null until devwidget is loaded. */
  state: State | null = null;
  loading = false;
  /** A spec that was chosen before devwidget was loaded. */
  private _wish: string | null = null;
  /** A choice that was sent, but that the kernel has not read. */
  private _unread: { spec: string } | null = null;
  private _problem: string | null = null;
  private _autosave = false;
  /** Whether the last state had a checkpoint or an offer. Unlike the state, this outlasts a restart. */
  private _hadCheckpoint = false;
  private _kernel: Kernel.IKernelConnection | null = null;
  private _connection: Connection | null = null;
  private _knocking?: number;

  /** `isExpected` tells whether the notebook shows signs of using devwidget. */
  constructor(
    private readonly _session: ISessionContext,
    private readonly _isExpected: () => boolean,
  ) {
    _session.kernelChanged.connect(this._followKernel, this);
    _session.statusChanged.connect(this._onStatus, this);
    _session.connectionStatusChanged.connect(this._onConnectionStatus, this);
    _session.iopubMessage.connect(this._onMessage, this);
    window.addEventListener('pagehide', this._leave);
    this._followKernel();
  }

  get error(): string | null {
    return this._problem ?? this.state?.error ?? null;
  }

  get queued(): string | null {
    return this._wish ?? this._unread?.spec ?? this.state?.queued ?? null;
  }

  /** Call only for something that the user did. */
  load(): void {
    const connection = this._connection;
    if (this.state || this.loading || !connection) {
      return;
    }
    this.loading = true;
    this._problem = null;
    this.changed.emit();
    connection.load().then(problem => {
      if (problem && connection === this._connection) {
        this._clear(problem);
      }
    }, ignoreRestart);
  }

  choose(spec: string): void {
    if (this.state) {
      const unread = (this._unread = { spec });
      this.send({ action: 'switch', spec });
      this._connection?.delivery().then(() => {
        if (this._unread === unread) {
          this._unread = null;
          this.changed.emit();
        }
      }, ignoreRestart);
    } else if (this._connection) {
      this._wish = spec;
      this.load();
    }
    this.changed.emit();
  }

  send(action: Action): void {
    this._connection?.send(action);
  }

  /** The user's setting, which `%device autosave` overrules in the kernel. */
  setAutosave(on: boolean): void {
    if (on !== this._autosave) {
      this._autosave = on;
      this.send({ action: 'autosave', on });
      this._look(this._isExpected());
    }
  }

  dismissError(): void {
    this._problem = null;
    this.send({ action: 'dismiss', id: null });
    this.changed.emit();
  }

  dispose(): void {
    this._leave();
    window.removeEventListener('pagehide', this._leave);
    Signal.clearData(this);
  }

  private readonly _leave = (): void => {
    this._connection?.end(true);
    this._connection = null;
  };

  private _followKernel(): void {
    const kernel = this._session.session?.kernel ?? null;
    if (kernel === this._kernel) {
      return; // JupyterLab 4.7 reports a restart as a change too
    }
    this._leave();
    this._kernel = kernel;
    this._hadCheckpoint = false;
    this.kernelKind = 'none';
    this._clear();
    kernel?.spec.then(spec => {
      if (kernel === this._kernel) {
        this.kernelKind = spec?.language.toLowerCase().startsWith('python') ? 'python' : 'other';
        this._startOver();
      }
    }, console.warn);
  }

  private _startOver(): void {
    this._connection?.end(false);
    this._connection = null;
    if (this._kernel && this.kernelKind === 'python') {
      this._connection = new Connection(this._kernel, {
        onState: state => this._take(state),
        onClosed: error => this._clear(error),
      });
    }
    this._clear();
    this._look(this._isExpected());
  }

  private _look(urgent: boolean): void {
    const kernel = this._kernel;
    if (kernel?.connectionStatus === 'connected' && !kernel.status.endsWith('restarting')) {
      this._connect(urgent).catch(ignoreRestart);
    }
  }

  private async _connect(urgent: boolean): Promise<void> {
    const connection = this._connection;
    await connection?.look(urgent);
    // Only a kernel that has loaded devwidget can write a checkpoint, or offer the last kernel's.
    if ((this._autosave || this._hadCheckpoint) && !this.loading) {
      const problem = await connection?.loadUnasked();
      if (problem && connection === this._connection) {
        this._clear(problem);
      }
    }
  }

  private _take(state: State): void {
    const wish = this._wish;
    if (!this.state && this._autosave) {
      this.send({ action: 'autosave', on: true });
    }
    this.state = state;
    this._hadCheckpoint = Boolean(state.status.checkpoint ?? state.recovery);
    this.loading = false;
    this._wish = this._problem = null;
    if (wish) {
      this.choose(wish);
    }
    this.changed.emit();
  }

  private _clear(problem: string | null = null): void {
    this.state = this._wish = this._unread = null;
    this.loading = false;
    this._problem = problem;
    this.changed.emit();
  }

  private _onStatus(_: unknown, status: Kernel.Status): void {
    if (status === 'dead') {
      this._connection?.end(false);
      this._connection = this._kernel = null;
      this.kernelKind = 'none';
      this._clear();
    } else if (status.endsWith('restarting')) {
      this._startOver();
    }
  }

  private _onConnectionStatus(_: unknown, status: Kernel.ConnectionStatus): void {
    if (status !== 'connected') {
      return;
    }
    if (this.state) {
      this.send({ action: 'refresh' }); // changes may have been missed meanwhile
    } else {
      this._look(this._isExpected());
    }
  }

  private _onMessage(_: unknown, message: KernelMessage.IMessage): void {
    const connection = this._connection;
    if (!connection) {
      return;
    }
    const type: string = message.header.msg_type;
    if (requestOf(message) === 'shutdown_request') {
      this._onShutdown(connection, message.header.session);
    } else if (type === 'status' || type === 'iopub_welcome') {
      this._onSignOfLife(connection, message);
    } else if (KernelMessage.isExecuteInputMsg(message) && message.content.code.includes(TARGET)) {
      // The cell that loads devwidget often goes on to a long switch, whose steps are worth showing.
      setTimeout(() => this._look(true), LOAD_TIME_MS);
    } else {
      connection.receive(message);
    }
  }

  /** This may be all that tells of another window's restart. */
  private _onShutdown(connection: Connection, session: string): void {
    connection.session ??= session;
    if (this.state) {
      connection.end(false);
      this._clear();
    }
    this._knockUntilReplaced(connection);
  }

  /** What a new kernel publishes is lost until the server listens again, and nothing says when that is. */
  private _knockUntilReplaced(connection: Connection): void {
    clearTimeout(this._knocking);
    this._knocking = window.setTimeout(() => {
      if (connection === this._connection) {
        connection.knock();
        this._knockUntilReplaced(connection);
      }
    }, KNOCK_MS);
  }

  private _onSignOfLife(connection: Connection, message: KernelMessage.IMessage): void {
    const { session } = message.header;
    if (connection.session && connection.session !== session) {
      // Another window has restarted the kernel. A wish was meant for the new one.
      const wish = this._wish;
      this._startOver();
      if (wish) {
        this.choose(wish);
      }
    } else if (!connection.session) {
      connection.session = session;
      this._look(this._isExpected());
    } else if (requestOf(message) === 'execute_request' && isIdle(message)) {
      this._look(false);
    }
  }
}

function requestOf(message: KernelMessage.IMessage): string | undefined {
  return (message.parent_header as Partial<KernelMessage.IHeader>).msg_type;
}

function isIdle(message: KernelMessage.IMessage): boolean {
  return KernelMessage.isStatusMsg(message) && message.content.execution_state === 'idle';
}

/** A restart cancels the requests that are under way, and the next connection asks again. */
function ignoreRestart(reason: unknown): void {
  console.debug('devwidget:', reason);
}
